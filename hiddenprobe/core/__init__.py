"""What all of the library shares: errors, settings, storage, Arrow tables and the user's own code."""
