"""Files: finding inputs, telling whether they changed, and publishing outputs safely."""
