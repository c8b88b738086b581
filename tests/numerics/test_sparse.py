import numpy as np
import pytest
from scipy import sparse

from modinf_pymc._numerics.sparse_cholesky import Elimination, SparseCholesky
from modinf_pymc._numerics.sparsity import TooDenseError, find_reads, hessian_colours, pattern_of, shared_outputs


def reading(*columns):
    rows = np.tile(np.arange(len(columns[0])), len(columns))
    return pattern_of(rows, np.concatenate(columns), (len(columns[0]), np.max(columns) + 1))


ROWS = np.arange(300)
PATTERNS = {
    "independent": reading(ROWS // 3),
    "chain": reading(ROWS, ROWS + 1),
    "second order": reading(ROWS, ROWS + 1, ROWS + 2),
    "nested": reading(ROWS // 2, 150 + ROWS // 50),
    "crossed": reading(ROWS // 6, 50 + ROWS % 6),
    "random": reading(*np.random.default_rng(0).integers(120, size=(3, 300))),
    "dense": sparse.csr_array(np.tril(np.ones((60, 60), bool))),
    "one": reading(0 * ROWS),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_inputs_of_each_output_are_found(name):
    reads = PATTERNS[name]
    found = find_reads(lambda marks: (reads @ marks.T).T, reads.shape[1], 1000)
    assert (found != reads).nnz == 0


def test_a_wide_output_keeps_its_inputs_and_is_refused_past_the_limit():
    reads = sparse.vstack([PATTERNS["chain"], sparse.csr_array(np.arange(301)[None] < 200)]).tocsr()
    found = find_reads(lambda marks: (reads @ marks.T).T, 301, 1000)
    assert (found < reads).nnz == 0
    assert (found[:-1] != reads[:-1]).nnz == 0
    with pytest.raises(TooDenseError):
        find_reads(lambda marks: (reads @ marks.T).T, 301, 100)


def matrices(name):
    reads, rng = PATTERNS[name].toarray(), np.random.default_rng(1)
    loadings = reads * rng.normal(size=(3, *reads.shape))
    return loadings.mT @ loadings + np.eye(reads.shape[1])


@pytest.mark.parametrize(("name", "most"), [("independent", 1), ("chain", 5), ("nested", 2), ("crossed", 7)])
def test_a_few_products_give_the_whole_hessian(name, most):
    colour, rows, columns = hessian_colours(shared_outputs(PATTERNS[name]))
    hessian = matrices(name)[0]
    products = (colour == np.arange(colour.max() + 1)[:, None]) @ hessian
    rebuilt = np.zeros_like(hessian)
    rebuilt[rows, columns] = rebuilt[columns, rows] = products[colour[columns], rows]
    assert colour.max() < most
    np.testing.assert_allclose(rebuilt, hessian, atol=1e-12)


@pytest.mark.parametrize("name", PATTERNS)
def test_the_factorisation_agrees_with_numpy(name):
    pattern, dense = shared_outputs(PATTERNS[name]), matrices(name)
    plan, (rows, columns), size = Elimination(pattern, 1000), pattern.nonzero(), pattern.shape[0]
    slots, inverse = plan.slots(rows, columns), np.linalg.inv(dense)
    factor = SparseCholesky(plan, slots, dense[:, rows, columns])
    identity = np.tile(np.eye(size), (3, 1, 1))
    assert factor.definite.all()
    np.testing.assert_allclose(factor.log_pivots.sum(axis=1), np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(factor.solve(identity), inverse, atol=1e-10)
    np.testing.assert_allclose(factor.inverse(slots), inverse[:, rows, columns], atol=1e-10)
    np.testing.assert_allclose(factor.deviations(identity).mT @ factor.deviations(identity), inverse, atol=1e-10)

    dense[1, 0, 0] = -1
    with np.errstate(all="ignore"):
        assert SparseCholesky(plan, slots, dense[:, rows, columns]).definite.tolist() == [True, False, True]


def test_a_chain_takes_work_in_line_with_its_length():
    def work(size):
        return Elimination(shared_outputs(reading(np.arange(size), np.arange(size) + 1)), 100).work

    assert work(20_000) < 10.5 * work(2000)
