"""Signs, in an entry as a whole, that its scale or one of its columns is not what it seems."""
