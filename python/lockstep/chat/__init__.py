"""The front behind `lockstep serve` and `lockstep generate`: text outside, token ids inside.

The vendor's deepseek-recipe does the prompt format and parses the output. Nothing here is public:
the program starts `launch.py` of the copy that comes with it.
"""
