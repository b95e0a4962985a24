# The paper's analytic benchmark, on one column or the difference of two.
kind: sinh
