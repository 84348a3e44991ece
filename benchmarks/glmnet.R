# A cross-validated logistic lasso on a file of rows of doubles, each with y first.
# Prints the seconds, then the chosen alpha and its coefficients.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
rows <- matrix(values, ncol = as.integer(arguments[2]), byrow = TRUE)
x <- rows[, -1]
set.seed(1)
seconds <- system.time(fit <- cv.glmnet(
  x, rows[, 1], family = "binomial", nfolds = 5, standardize = FALSE,
  nlambda = as.integer(arguments[3]), lambda.min.ratio = as.numeric(arguments[4])
))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, fit$lambda.min * nrow(x), as.vector(coef(fit, "lambda.min")))))
