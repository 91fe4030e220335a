"""What is stored: values as trees, changes between trees, and the records that hold them."""
