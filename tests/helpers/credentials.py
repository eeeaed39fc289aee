"""Builds synthetic values in the formats of credentials, so that no file has to hold one."""

import random
import string

ALPHANUMERIC = string.ascii_letters + string.digits


def generate_secret(length, alphabet=ALPHANUMERIC, seed=0):
    """Return `length` pseudorandom characters, of which the second is a digit."""
    characters = random.Random(f"{length} {seed}").choices(alphabet, k=length)
    return "".join([characters[0], "7", *characters[2:]])


def generate_token(seed=0):
    """Return a value in the format of a GitHub token."""
    return "gh" + "p_" + generate_secret(36, seed=seed)
