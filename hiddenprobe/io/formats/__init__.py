"""The file formats. `opening.open_checkpoint` picks a reader by content, and none runs pickled code."""
