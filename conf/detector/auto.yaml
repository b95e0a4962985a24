# Whatever the file states, or else the usual names for its number of channels.
{}
