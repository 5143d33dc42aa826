import pytest

from .flows import said


@pytest.mark.servers
def test_a_loop_goes_over_the_rows_of_a_trino_query(trino, home):
    text = f"""
        inputs: [{{id: x, type: STRING}}]
        tasks:
          - id: q
            type: ~jdbc.trino.Query
            url: jdbc:trino://127.0.0.1:{trino.port}/tpch/tiny?SSL=false
            username: ann
            sql: select name, '{{{{ inputs.x }}}}' x, current_user u from region where regionkey < 2 order by name
            fetchType: FETCH
          - id: each
            type: .flow.ForEach
            values: "{{{{ outputs.q.rows }}}}"
            tasks: [{{id: show, type: .log.Log, message: "{{{{ taskrun.value }}}}"}}]
    """
    assert said(text, {"x": "it's"}) == [f'{{"name":"{name}","x":"it\'s","u":"ann"}}' for name in ("AFRICA", "AMERICA")]
