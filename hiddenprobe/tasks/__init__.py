"""Kinds of target, such as a number or a class. A module here that defines `TASK` adds one."""
