import pytest

pytest.register_assert_rewrite("on_provider")
