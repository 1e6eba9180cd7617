"""Array and image files, with a module for each format. `formats` picks one by file ending."""
