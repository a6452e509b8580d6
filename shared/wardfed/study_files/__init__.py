"""Study files and templates, as a coordinator writes them."""
