"""Kinds of job: their options, their arguments and results, and jobs prepared from them."""
