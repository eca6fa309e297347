import { lastValueFrom } from 'rxjs';
import { AnalysisApiController } from '../analysis/analysis-api.controller.js';
import { AnalysisApiModule } from '../analysis/analysis-api.module.js';
import { AnalysisClient } from '../analysis/analysis.client.js';
import { ReviewsModule } from '../analysis/reviews.module.js';
import { atOnce, succeeds } from '../stage/load.js';
import type { Report } from '../stage/report.js';
import { startService, stop } from '../stage/service.js';

const TEXTS = 25;

export async function retryAfter(report: Report): Promise<void> {
  report.scene('A text-analysis API takes 10 texts a second, and answers 429 with Retry-After');
  const api = await startService('analysis API', AnalysisApiModule);
  const reviews = await startService('reviews', ReviewsModule.using(api.url));
  const { counts } = api.app.get(AnalysisApiController);
  const client = reviews.app.get(AnalysisClient);

  const outcomes = await report.during(
    `Sending ${TEXTS} texts at once`,
    atOnce(TEXTS, (index) => succeeds(lastValueFrom(client.analyse(`Review number ${index}`)))),
    () => `${counts.analysed} analysed`,
  );
  report.keepMetrics('429', reviews);
  await stop(reviews, api);

  report.bars('At the API', [
    ['requests received', api.arrivals.length],
    ['answered 429', counts.refused],
    ['texts analysed', counts.analysed],
    ['came back too early', counts.tooEarly],
  ]);
  report.check('Each text is analysed once', outcomes.every(Boolean) && counts.analysed === TEXTS);
  report.check('No retry comes before its Retry-After', counts.tooEarly === 0);
}
