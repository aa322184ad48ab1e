"""Keeping credentials out of what we print and store."""

import re


def redact(text: str) -> str:
    """Drop the credentials and tokens that URLs in this text carry."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    text = re.sub(r"(://[^/\s]+)/t/[^/\s]+", r"\1", text)  # conda's form of a token
    return re.sub(r"(?i)([?&][\w-]*(?:token|key|signature|password|credential)=)[^&\s]+", r"\1***", text)
