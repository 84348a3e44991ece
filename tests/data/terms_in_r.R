# Writes terms_in_r.json: Rscript terms_in_r.R > terms_in_r.json
library(splines)
rows <- function(i, stretch = 1) {
  d <- data.frame(
    x = stretch * (10 * abs(sin(1.3 * i))^1.5 - 2), age = 18 + (i * 37) %% 63,
    year = 1985 + (i * 11) %% 31, exposure = 1.5 + cos(0.7 * i),
    region = c("north", "south", "west")[1 + (i * i + i %/% 4) %% 3]
  )
  d$tied <- pmax(d$x, 0.5)
  d$mode <- ifelse(abs(d$x - 3) < 2.5, 3, d$x)
  d$y <- 3 + sin(d$x) + d$age / 30 + (d$region == "south") + cos(i * i)
  d$claims <- floor(d$y * d$exposure)
  d
}
formulas <- c(
  "claims ~ age + offset(log(exposure))",
  "claims ~ offset(log(exposure)) + region + offset(age / 100)",
  "claims ~ offset(log(exposure))",
  "y ~ x + offset(x^2) + I(x^2 + 1):age + I(2 * age^2) + I(-x^2 / 2^-1)",
  "y ~ x + I(region == 'south') + I(region != 'west' & age > 40 | x < 0)",
  "y ~ factor(region) + I(x * ('south' == region))",
  "y ~ x * factor(age > 40)",
  "y ~ 0 + factor(floor(year / 10)) + factor(region == 'west') * factor(x > 3)",
  "y ~ cut(age, c(0, 25, 40, 65, Inf))",
  "y ~ x * cut(age, c(80, 18, 40), right = FALSE, include.lowest = TRUE)",
  "y ~ cut(age, c(18, 30, 50, 80), c('young', 'mid', 'young'), TRUE)",
  "y ~ cut(age, c(20, 40, 60))",
  "y ~ cut(age, 4) + cut(year, 3, right = FALSE)",
  "y ~ ns(x)", "y ~ ns(x, 2)", "y ~ ns(x, df = 3)", "y ~ ns(x, df = 4)", "y ~ ns(x, df = 9)",
  "y ~ 0 + ns(x, df = 5, intercept = TRUE)", "y ~ 0 + ns(x, df = 2, intercept = TRUE)",
  "y ~ ns(x, knots = c(4, -1)) + ns(log(age), 3):region",
  "y ~ ns(x, df = 4, Boundary.knots = c(-1, 6))",
  "y ~ ns(x, knots = c(1, 1, 4))", "y ~ ns(mode, df = 4)", "y ~ ns(tied, df = 5)"
)
numbers <- function(values) paste(sub("NA", "NaN", sprintf("%.15g", values)), collapse = ", ")
both <- rbind(rows(1:200), rows(201:206, 1.6)) # R's cut finds its breaks again on new rows
lines <- sapply(formulas, function(text) {
  family <- if (startsWith(text, "claims")) poisson else gaussian
  fit <- glm(as.formula(text), family, rows(1:200), epsilon = 1e-14)
  sprintf(
    '"%s": {"coef": [%s], "predicted": [%s], "levels": [%s]}', text, numbers(coef(fit)),
    numbers(tail(predict(fit, both, type = "response"), 6)),
    paste(sprintf('"%s"', unlist(fit$xlevels[grep("cut", names(fit$xlevels))])), collapse = ", ")
  )
})
cat("{\n", paste(lines, collapse = ",\n"), "\n}\n", sep = "")
