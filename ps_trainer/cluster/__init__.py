"""Who am I, and who are the others?"""
