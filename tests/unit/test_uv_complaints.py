"""What is kept of a long complaint of uv's."""

from knowngood.fetch.uv_errors import error_from


def test_its_conclusion_stays_and_no_cut_lays_a_password_bare():
    for length in range(280, 350):
        complaint = f"{'why ' * 200}https://me:sesame-opens@127.0.0.1/simple {'x' * length} so it fails"
        message = error_from(complaint, "resolving").message
        assert message.endswith("so it fails")
        assert "opens" not in message
