"""Scores from votes and comparisons: BT.500, P.910, Bradley-Terry. Arrays in, arrays out."""
