# A clustered fit with two absorbed factors, on a file of columns of doubles: y, the factors, the slopes.
# Prints the best seconds of some rounds, then the coefficients and their standard errors.
suppressMessages(library(fixest))
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
table <- as.data.frame(matrix(values, ncol = as.integer(arguments[2])))
slopes <- paste0("x", seq_len(ncol(table) - 3))
names(table) <- c("y", "unit", "other", slopes)
table[c("unit", "other")] <- lapply(table[c("unit", "other")], as.integer)
formula <- as.formula(paste("y ~", paste(slopes, collapse = " + "), "| unit + other"))
is_count <- arguments[3] == "count"
setFixest_nthreads(as.integer(arguments[4]))
setFixest_notes(FALSE)
seconds <- c()
while (sum(seconds) < 4) {
  seconds <- c(seconds, system.time({
    fit <- (if (is_count) fepois else feols)(formula, table, cluster = ~unit, ssc = ssc(K.adj = !is_count))
    stderr <- se(fit)
  })[["elapsed"]])
}
cat(sprintf("%.17g", c(min(seconds), coef(fit), stderr)))
