"""What the front ends share: other libraries' ops, written once over ours.

It uses only the public API, imports none of those libraries and reads no tensor's values.
"""
