"""Text tables and sheets, which people edit, so that the header has to be found."""
