"""What the workbench knows of languages and how they are written."""
