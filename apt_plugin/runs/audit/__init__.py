"""`apt-attack audit`: how easily can an outsider fool one's own classifier?"""
