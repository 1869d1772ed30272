"""Crashes, servers, the browser and installation, with the real component each time."""
