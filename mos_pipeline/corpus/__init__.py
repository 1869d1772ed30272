"""The shards as one table: duplicates, source videos, and changes between builds."""
