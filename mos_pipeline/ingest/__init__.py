"""Labels, votes, pairs and lists turned into a shard, with the ledger of rows and columns."""
