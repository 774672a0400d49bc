"""`riatig audit`: does a blocklist hold, and what should be deployed instead?"""
