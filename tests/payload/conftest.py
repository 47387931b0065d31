from tests.leaves.conftest import write as write
