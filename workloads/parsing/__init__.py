"""Reading the text files, tables, archives and class names that users give."""
