# One start of flexmix on a file of (x, y) pairs of doubles.
# Prints the seconds, then each line's intercept, slope, sigma and weight.
suppressMessages(library(flexmix))
arguments <- commandArgs(trailingOnly = TRUE)
pairs <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), nrow = 2)
rows <- data.frame(x = pairs[1, ], y = pairs[2, ])
set.seed(1)
seconds <- system.time(fit <- flexmix(y ~ x, rows, k = as.integer(arguments[2])))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, rbind(parameters(fit), prior(fit)))))
