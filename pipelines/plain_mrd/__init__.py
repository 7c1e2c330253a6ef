"""The gadgets' messages as plain MRD, which is all that can pass from one Gadgetron node to the next.

A message crosses as its parts, and then a note. Spokes are acquisitions and volumes are images (`parts`). The note is
an image of one voxel, whose meta holds every other field as JSON (`notes`). `relays` has the two gadgets that do this
at the ends of a node.
"""
