"""The models of products. The folders are the families, and the files here are what the families share."""
