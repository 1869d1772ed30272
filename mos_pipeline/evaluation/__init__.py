"""Predictors judged against people's scores, after ITU-T P.1401."""
