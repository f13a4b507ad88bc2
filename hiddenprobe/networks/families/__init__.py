"""Kinds of network. A module or package here that defines `FAMILY` adds one."""
