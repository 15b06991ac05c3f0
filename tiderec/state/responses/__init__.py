"""What everyone has made of the lists that they were shown. Every worker counts all but the routed events.

The chance that an entry is chosen is taken to be a product of factors: one each for its slot, its place there, how well
the visitor knows such items, its category, its age and the item itself. Each factor is a `RATE`. It divides the choices
that were made by those that the other factors would have brought about, so being first is not taken for being good.
"""
