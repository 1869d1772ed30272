"""What is known before any file is read: built-in corpora, scales, header words, and names."""
