MAX_PROMPT_CHARACTERS = 300  # CLIP reads 77 tokens, which is about this much English
TECHNIQUES = ("name", "spelling", "synonym", "translation", "description", "guided")  # an audit's, the cheapest first
