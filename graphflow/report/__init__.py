"""`Profile` and its renderings.

`builder` makes a profile's `data`, which is mostly `records`. `profile` answers questions of it, and `findings` and
`timeline` are worked out from those. `text`, `comparison`, `json_format`, `trace` and `page` are the renderings.
"""
