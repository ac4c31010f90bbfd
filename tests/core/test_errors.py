import re

from aptl_mcp_common import errors


def test_the_drawn_tree_shows_every_error_under_its_base_class():
    drawn, branch = {}, ["AptlError"]
    for indent, name in re.findall(r"^([│ ]*)[├└]── (\w+)", errors.__doc__, re.MULTILINE):
        branch[len(indent) // 4 + 1 :] = [name]
        drawn[name] = branch[-2]

    classes = [one for one in vars(errors).values() if isinstance(one, type) and issubclass(one, Exception)]

    assert drawn == {one.__name__: one.__base__.__name__ for one in classes if one is not errors.AptlError}
