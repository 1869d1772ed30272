"""Files of records with named values: JSON, JSON Lines and SUREAL datasets."""
