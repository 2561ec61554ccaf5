"""A `Mistake` is what is wrong with one value of a policy, before its place in the file is known."""


class Mistake(ValueError):
    def __init__(self, code: str, message: str, hint: str, *, near: str | None = None, key: str | None = None) -> None:
        """`near` is the text to point at inside the value; `key` names the entry at fault in a mapping."""
        super().__init__(message)
        self.code, self.message, self.hint, self.near, self.key = code, message, hint, near, key
