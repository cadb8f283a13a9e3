"""The fast path, for runs of jobs that differ only in id and payload.

It decides nothing. The rules handle the first job of a run, and the rest get copies of what they made of it.
A job that is in any way special ends the run. A property test holds the result equal to the rules' own.
"""
