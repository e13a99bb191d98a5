"""Other spellings of the tools' input schemas, for hosts that need them."""
