"""Find, parse and enforce the rules that every row of a table obeys, such as total = net + tax.

Rules work on arrays of shape (rows, learned columns), whose values `files.columns` defines. They
know nothing of the network.
"""
