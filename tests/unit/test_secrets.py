"""All of these secrets are made up."""

import pytest

from knowngood.redaction import Secrets, redact


@pytest.mark.parametrize(
    "line",
    [
        "no release at https://me:hunter22@example.invalid/deps",
        "fetching https://example.invalid/t/hunter22/channel",
        "GET https://example.invalid/a.whl?X-Amz-Signature=hunter22&b=1",
        "+ HF_TOKEN=hunter22 make",
        "tool --password hunter22 --verbose",
        "curl -sS -u me:hunter22 https://example.invalid",
        "> Authorization: Bearer hunter22",
        "{'api_key': 'hunter22'}",
    ],
)
def test_what_looks_like_a_credential_is_hidden(line):
    assert "hunter22" not in redact(line)


@pytest.mark.parametrize(
    "line", ["error: expected ';' before '}' token", "git@example.invalid:a/b.git", "-DKEY_SIZE=1024"]
)
def test_other_text_stays(line):
    assert redact(line) == line


def test_a_secret_variables_value_is_hidden_wherever_it_stands():
    variables = {"SERVICE_TOKEN": "hunter/22", "DEPS": "https://me:swordfish@example.invalid", "USE_AUTH": "1"}
    secrets = Secrets(variables)
    assert secrets.hide("tried hunter/22, hunter%2F22 and swordfish 1 time") == "tried ***, *** and *** 1 time"
    assert secrets.hide_variables(variables) == {
        "SERVICE_TOKEN": "***",
        "DEPS": "https://example.invalid",
        "USE_AUTH": "1",
    }
