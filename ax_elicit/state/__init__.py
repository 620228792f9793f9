"""What is stored: the records, their versions, and the journal that holds them."""
