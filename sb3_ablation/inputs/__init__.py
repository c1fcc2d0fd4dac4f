"""What a trial loaded and read: the user's modules and files, and the packages that provide its environment.

An input has a name, such as `file:maps/a.txt`, and a digest. A stored trial counts while all its digests still hold.
"""
