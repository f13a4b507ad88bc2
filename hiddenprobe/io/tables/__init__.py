"""The tables that users type or export, such as labels."""
