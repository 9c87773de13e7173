"""Full-size models, and ferrule measured on them beside other engines."""
