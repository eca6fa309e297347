import { behindGateway, startChain } from '../../sample-app/src/stage/chain.js';
import { statusOf } from '../../sample-app/src/stage/load.js';
import { Report } from '../../sample-app/src/stage/report.js';
import { stop } from '../../sample-app/src/stage/service.js';
import { closeAfterTest } from '../support/apps.js';

// The scenes check themselves, under `npm start`.

it('can be broken, mended and measured through its routes', async () => {
  const { services, top, warehouse } = await startChain({
    health: 'up',
    relays: behindGateway({}),
  });
  closeAfterTest({ close: () => stop(...services) });
  const attempts = async ({ url }: { url: string }) => {
    const { methods } = (await (await fetch(`${url}/metrics`)).json()) as any;
    return methods['NextServiceClient.stock'].attempts;
  };

  await statusOf(`${warehouse.url}/break`, 'POST');
  expect(await statusOf(`${top.url}/stock`)).toBe(503);
  expect(await Promise.all(services.slice(0, 4).map(attempts))).toEqual([1, 1, 1, 3]);

  await statusOf(`${warehouse.url}/mend`, 'POST');
  expect(await (await fetch(`${top.url}/stock`)).json()).toEqual({ inStock: 42 });
});

it('draws bars to scale, and keeps the promises that were broken', () => {
  let text = '';
  const report = new Report({ write: (more) => (text += more) });

  report.bars('Requests', [
    ['storm', 8000],
    ['calm', 400],
  ]);
  report.check('kept', true);
  report.check('not kept', false);

  expect(text).toMatch(/storm +8,000 {2}█{40}\n +calm +400 {2}█{2}\n/);
  expect(text).toContain('BROKEN: not kept');
  expect(report.broken).toEqual(['not kept']);
});
