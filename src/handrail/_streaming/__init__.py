"""Following a reply as it arrives: `reader` takes chunks, `builder` turns the parser's steps into
events, `early_check` says when they cannot end well, and `items` checks a list item by item."""
